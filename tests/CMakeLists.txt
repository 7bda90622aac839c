find_package(Catch2 REQUIRED)

file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS *.cpp)
list(FILTER test_sources EXCLUDE REGEX "/stand_in_driver.cpp$")
add_executable(attnjit_tests ${test_sources})
target_include_directories(attnjit_tests PRIVATE "${CMAKE_CURRENT_SOURCE_DIR}" $<TARGET_PROPERTY:attnjit_plan,INCLUDE_DIRECTORIES>)
target_link_libraries(attnjit_tests PRIVATE attnjit_common Catch2::Catch2 ${CMAKE_DL_LIBS})
target_compile_definitions(attnjit_tests PRIVATE CATCH_VERSION_MAJOR_FOUND=${Catch2_VERSION_MAJOR})
# The time goes into the library, so optimising the tests would only slow the build.
target_compile_options(attnjit_tests PRIVATE -O0)
