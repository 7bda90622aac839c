# common/ runs a problem and checks it against float64, and files/ reads and writes tensors. The tests use both too.
file(GLOB common_sources CONFIGURE_DEPENDS common/*.cpp files/*.cpp)
add_library(attnjit_common STATIC ${common_sources})
target_include_directories(attnjit_common PUBLIC "${CMAKE_CURRENT_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}"
                           $<TARGET_PROPERTY:attnjit_attention_problem,INCLUDE_DIRECTORIES>) # for the table of switches
target_link_libraries(attnjit_common PUBLIC attnjit::attnjit ${ATTNJIT_FMT} nlohmann_json::nlohmann_json PRIVATE ZLIB::ZLIB)

file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.cpp)
add_executable(attnjit_cli ${cli_sources})
target_link_libraries(attnjit_cli PRIVATE attnjit_common CLI11::CLI11)
set_target_properties(attnjit_cli PROPERTIES OUTPUT_NAME attnjit INSTALL_RPATH "$ORIGIN/../${CMAKE_INSTALL_LIBDIR}")
# Parsing flags takes no time to run, and a long time to optimise.
set_source_files_properties(cli/main.cpp cli/options.cpp cli/list_file.cpp PROPERTIES COMPILE_OPTIONS -O0)
install(TARGETS attnjit_cli)
if(TARGET attnjit_llvm)
  add_dependencies(attnjit_cli attnjit_llvm)
endif()


