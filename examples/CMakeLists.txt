# Also a project of its own, which finds an installed attnjit: cmake -S examples -B build-examples
cmake_minimum_required(VERSION 3.25)
project(attnjit_examples LANGUAGES CXX)
if(NOT TARGET attnjit::attnjit)
  find_package(attnjit REQUIRED)
endif()

add_executable(example_forward forward.cpp)
target_link_libraries(example_forward PRIVATE attnjit::attnjit)
