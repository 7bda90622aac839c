# Also a project of its own, which finds an installed attnjit: cmake -S examples -B build-examples
cmake_minimum_required(VERSION 3.25)
project(attnjit_examples LANGUAGES C CXX)
if(NOT TARGET attnjit::attnjit)
  find_package(attnjit REQUIRED)
endif()

foreach(example forward decode)
  add_executable(example_${example} ${example}.cpp)
  target_link_libraries(example_${example} PRIVATE attnjit::attnjit ${CMAKE_DL_LIBS})
endforeach()
add_executable(example_c forward.c)
target_link_libraries(example_c PRIVATE attnjit::c)
