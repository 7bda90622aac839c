execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(attnjit_python STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN attnjit
                    native/devices.cpp native/module.cpp native/tensors.cpp native/xla.cpp)
target_include_directories(attnjit_python PRIVATE "${PROJECT_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}/src")
target_link_libraries(attnjit_python PRIVATE attnjit)
target_link_options(attnjit_python PRIVATE LINKER:--exclude-libs,ALL)

# build/python is a package too, of links to the sources and to the programs.
set(package "${PROJECT_BINARY_DIR}/python/attnjit")
set_target_properties(attnjit_python PROPERTIES OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY "${package}")
file(MAKE_DIRECTORY "${package}")
file(GLOB parts CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}/attnjit" attnjit/*)
list(REMOVE_ITEM parts __pycache__)
foreach(part IN LISTS parts)
  file(CREATE_LINK "${CMAKE_CURRENT_SOURCE_DIR}/attnjit/${part}" "${package}/${part}" SYMBOLIC)
endforeach()
file(CREATE_LINK "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}" "${package}/bin" SYMBOLIC)
file(CREATE_LINK "${CMAKE_LIBRARY_OUTPUT_DIRECTORY}" "${package}/lib" SYMBOLIC)
add_dependencies(attnjit_python attnjit_cli attnjit_c)

# In a wheel, the package's folder is the prefix under which everything else is installed.
if(SKBUILD)
  install(TARGETS attnjit_python DESTINATION .)
endif()
