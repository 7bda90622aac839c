execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(attnjit_python STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN attnjit
                    native/module.cpp native/tensors.cpp)
target_include_directories(attnjit_python PRIVATE "${PROJECT_SOURCE_DIR}")
target_link_libraries(attnjit_python PRIVATE attnjit)
target_link_options(attnjit_python PRIVATE LINKER:--exclude-libs,ALL)

# build/python is a package too, of links to the sources and to the programs.
set(package "${PROJECT_BINARY_DIR}/python/attnjit")
set_target_properties(attnjit_python PROPERTIES OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY "${package}")
file(MAKE_DIRECTORY "${package}")
file(GLOB parts CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}/attnjit" attnjit/*.py attnjit/torch)
foreach(part IN LISTS parts)
  file(CREATE_LINK "${CMAKE_CURRENT_SOURCE_DIR}/attnjit/${part}" "${package}/${part}" SYMBOLIC)
endforeach()

install(TARGETS attnjit_python DESTINATION attnjit COMPONENT python EXCLUDE_FROM_ALL)
foreach(program attnjit_cli attnjit_llvm)
  if(TARGET ${program})
    add_dependencies(attnjit_python ${program})
    add_custom_command(TARGET attnjit_python POST_BUILD COMMAND "${CMAKE_COMMAND}" -E create_symlink
                       $<TARGET_FILE:${program}> "${package}/$<TARGET_FILE_NAME:${program}>")
    install(TARGETS ${program} DESTINATION attnjit COMPONENT python EXCLUDE_FROM_ALL)
  endif()
endforeach()
