# attnjit_layer(FOLDER [USES layer...])
#
# Compiles FOLDER as an object library. A layer is named by its path without "src/", which is also how its headers are
# included. Its include path holds only a link to its own folder and those of the layers that it uses, so an include
# against the order fails to compile.
#
# Parsing headers would take most of the time, so files are compiled in batches unless CMAKE_UNITY_BUILD is OFF. A
# layer's files therefore can't use the same private name.
function(attnjit_layer folder)
  cmake_parse_arguments(PARSE_ARGV 1 layer "" "" USES)
  string(REGEX REPLACE "^src/" "" prefix "${folder}")
  string(REPLACE / _ name "${prefix}")
  string(REPLACE / _ layer_USES "${layer_USES}")
  set(root "${PROJECT_BINARY_DIR}/layers/${name}")
  cmake_path(GET prefix PARENT_PATH parent)
  file(MAKE_DIRECTORY "${root}/${parent}")
  file(CREATE_LINK "${PROJECT_SOURCE_DIR}/${folder}" "${root}/${prefix}" SYMBOLIC)

  file(GLOB_RECURSE sources CONFIGURE_DEPENDS "${folder}/*.cpp" "${folder}/*.hpp")
  list(FILTER sources EXCLUDE REGEX "/emitters/amdgcn/llvm/") # a library of its own
  add_library(attnjit_${name} OBJECT ${sources})
  set_target_properties(attnjit_${name} PROPERTIES LINKER_LANGUAGE CXX) # for a layer that has only headers
  if(NOT DEFINED CMAKE_UNITY_BUILD)
    set_target_properties(attnjit_${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 8)
  endif()
  list(TRANSFORM layer_USES PREPEND attnjit_)
  target_include_directories(attnjit_${name} PUBLIC "${root}" "${PROJECT_SOURCE_DIR}/include")
  target_link_libraries(attnjit_${name} PUBLIC ${ATTNJIT_FMT} ${layer_USES})
  target_sources(attnjit PRIVATE $<TARGET_OBJECTS:attnjit_${name}>)
endfunction()
