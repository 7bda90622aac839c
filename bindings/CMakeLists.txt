# The C ABI: a shared library that holds all of attnjit, and exports only the C functions.
add_library(attnjit_c SHARED c_abi.cpp)
add_library(attnjit::c ALIAS attnjit_c)
target_link_libraries(attnjit_c PRIVATE attnjit)
target_include_directories(attnjit_c PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> PRIVATE "${PROJECT_SOURCE_DIR}")
target_link_options(attnjit_c PRIVATE "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
set_target_properties(attnjit_c PROPERTIES EXPORT_NAME c SOVERSION 1 INSTALL_RPATH "$ORIGIN")

if(SKBUILD)
  # A wheel can't hold a symbolic link, so a script for the linker takes the place of libattnjit_c.so.
  set(namelink NAMELINK_SKIP)
  file(WRITE "${CMAKE_CURRENT_BINARY_DIR}/libattnjit_c.so" "INPUT(libattnjit_c.so.1)\n")
  install(FILES "${CMAKE_CURRENT_BINARY_DIR}/libattnjit_c.so" TYPE LIB)
endif()
install(TARGETS attnjit_c EXPORT attnjitTargets LIBRARY ${namelink} INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")

file(RELATIVE_PATH up_to_prefix "/${CMAKE_INSTALL_LIBDIR}/pkgconfig" /)
configure_file(attnjit.pc.in attnjit.pc @ONLY)
install(FILES "${CMAKE_CURRENT_BINARY_DIR}/attnjit.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
