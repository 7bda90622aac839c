# The only part of attnjit that links LLVM. Nothing links to it: it is loaded when AMD code is first asked for.
find_package(LLVM 22.1 CONFIG QUIET HINTS /usr/lib/llvm-22)
if(LLVM_FOUND)
  find_package(LLD CONFIG QUIET HINTS "${LLVM_LIBRARY_DIR}/cmake/lld")
endif()
if(NOT LLD_FOUND)
  message(STATUS "No LLVM 22 with lld, so no code for AMD GPUs. Debian has llvm-22-dev, liblld-22-dev and libzstd-dev")
  return()
endif()

add_library(attnjit_llvm MODULE back_end.cpp instructions.cpp lower.cpp waits.cpp $<TARGET_OBJECTS:attnjit_ir>
                                $<TARGET_OBJECTS:attnjit_support>)
target_include_directories(attnjit_llvm PRIVATE $<TARGET_PROPERTY:attnjit_emitters_amdgcn,INCLUDE_DIRECTORIES>)
target_include_directories(attnjit_llvm SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS} ${LLD_INCLUDE_DIRS})
target_compile_definitions(attnjit_llvm PRIVATE ATTNJIT_VERSION="${PROJECT_VERSION}")
target_link_libraries(attnjit_llvm PRIVATE ${ATTNJIT_FMT} lldELF lldCommon LLVM)
target_link_options(attnjit_llvm PRIVATE LINKER:--exclude-libs,ALL LINKER:-Bsymbolic)
set_target_properties(attnjit_llvm PROPERTIES INSTALL_RPATH_USE_LINK_PATH TRUE)
install(TARGETS attnjit_llvm LIBRARY DESTINATION "${CMAKE_INSTALL_LIBDIR}")
