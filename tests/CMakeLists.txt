find_package(Catch2 REQUIRED)
find_package(Python3 3.11 COMPONENTS Interpreter)

file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS *.cpp)
list(FILTER test_sources EXCLUDE REGEX "/(stand_in_[a-z]+|client).cpp$")
add_executable(attnjit_tests ${test_sources} ../emitters/amdgcn/llvm/waits.cpp)
target_include_directories(attnjit_tests PRIVATE . .. $<TARGET_PROPERTY:attnjit_api,INCLUDE_DIRECTORIES>)
target_link_libraries(attnjit_tests PRIVATE attnjit_common attnjit::c Catch2::Catch2 ${CMAKE_DL_LIBS})
target_compile_definitions(attnjit_tests PRIVATE CATCH_VERSION_MAJOR_FOUND=${Catch2_VERSION_MAJOR})
# The time goes into the library, so optimising the tests would only slow the build.
target_compile_options(attnjit_tests PRIVATE -O0)
set_source_files_properties(plan/c_abi_test.cpp PROPERTIES COMPILE_OPTIONS -Wno-missing-field-initializers)

find_path(CUDA_HEADERS cuda.h HINTS ENV CUDA_HOME /usr/local/cuda PATH_SUFFIXES include)
if(CUDA_HEADERS)
  target_include_directories(attnjit_tests SYSTEM PRIVATE "${CUDA_HEADERS}")
endif()

set(stand_in_folder "${CMAKE_CURRENT_BINARY_DIR}/stand-in")
add_library(stand_in_driver SHARED runtime/stand_in_driver.cpp)
target_include_directories(stand_in_driver PRIVATE $<TARGET_PROPERTY:attnjit_runtime,INCLUDE_DIRECTORIES>)
set_target_properties(stand_in_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY "${stand_in_folder}")
add_library(stand_in_hip SHARED runtime/stand_in_hip.cpp)
target_include_directories(stand_in_hip PRIVATE $<TARGET_PROPERTY:attnjit_runtime,INCLUDE_DIRECTORIES>)
set_target_properties(stand_in_hip PROPERTIES OUTPUT_NAME amdhip64 SOVERSION 7 LIBRARY_OUTPUT_DIRECTORY "${stand_in_folder}")
file(MAKE_DIRECTORY "${stand_in_folder}")
file(CREATE_LINK libcuda.so.1 "${stand_in_folder}/libnvidia-ptxjitcompiler.so.1" SYMBOLIC)

# One test for each Catch2 tag. The last five need ptxas, the vendors' headers and a GPU.
set(tags support ir ptx amdgcn runtime tile expr attention backward variants functions serving fp8 random plan c tools fuzz threads stand-in stand-in-old stand-in-hip ptxas cuda-headers compiler-header hip-headers gpu)
foreach(tag IN LISTS tags)
  add_test(NAME ${tag} COMMAND attnjit_tests "[${tag}]" WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}")
endforeach()
set_tests_properties(${tags} PROPERTIES SKIP_RETURN_CODE 77)

set_tests_properties(stand-in stand-in-hip PROPERTIES ENVIRONMENT "LD_LIBRARY_PATH=${stand_in_folder}")
set_tests_properties(stand-in-old PROPERTIES ENVIRONMENT "LD_LIBRARY_PATH=${stand_in_folder};STAND_IN_VERSION=12020")

file(GLOB corpus_sources CONFIGURE_DEPENDS ../tools/corpus/*.cpp)
add_executable(attnjit_corpus ${corpus_sources})
target_include_directories(attnjit_corpus PRIVATE $<TARGET_PROPERTY:attnjit_api,INCLUDE_DIRECTORIES>)
target_link_libraries(attnjit_corpus PRIVATE attnjit::attnjit ${ATTNJIT_FMT} nlohmann_json::nlohmann_json)
target_compile_options(attnjit_corpus PRIVATE -O0)
if(TARGET attnjit_llvm)
  add_dependencies(attnjit_corpus attnjit_llvm)
endif()
add_test(NAME corpus COMMAND sh -c "\"$0\" --sample | diff corpus/sample.txt -" $<TARGET_FILE:attnjit_corpus>
         WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}")
# The order of the generated instructions follows that in which the C++ compiler evaluates a call's arguments.
if(NOT (CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64"))
  set_tests_properties(corpus PROPERTIES DISABLED TRUE)
endif()

add_executable(compatibility_client compatibility/client.cpp)
target_link_libraries(compatibility_client PRIVATE attnjit::attnjit attnjit::c)
target_compile_options(compatibility_client PRIVATE -O0)
add_test(NAME client COMMAND compatibility_client)
add_test(NAME example COMMAND example_forward)
add_test(NAME decode-example COMMAND example_decode)
add_test(NAME c-example COMMAND example_c)

# These use the built programs from outside, as a user does.
foreach(suite commands driver deployment compatibility amd install)
  add_test(NAME ${suite} COMMAND "${Python3_EXECUTABLE}" -B -m unittest -v test_${suite}
           WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}/cli")
  set_tests_properties(${suite} PROPERTIES ENVIRONMENT "ATTNJIT_BUILD=${PROJECT_BINARY_DIR}")
  if(NOT Python3_FOUND)
    set_tests_properties(${suite} PROPERTIES DISABLED TRUE)
  endif()
endforeach()
foreach(suite package files attention arguments residual sdpa stock flash_attn transformers transformers_models)
  add_test(NAME python-${suite} COMMAND "${Python_EXECUTABLE}" -B -m pytest -q -rs -p no:cacheprovider test_${suite}.py
           WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}/python")
  set_tests_properties(python-${suite} PROPERTIES ENVIRONMENT "PYTHONPATH=${PROJECT_BINARY_DIR}/python")
  if(NOT ATTNJIT_BUILD_PYTHON)
    set_tests_properties(python-${suite} PROPERTIES DISABLED TRUE)
  endif()
endforeach()
set_tests_properties(amd PROPERTIES SKIP_REGULAR_EXPRESSION "SKIPPED: ")
