interlock_module(compute USES support LINKS hwy::hwy)
# Highway includes this file once for each instruction set, so it cannot share a translation unit.
set_source_files_properties(reduce_simd.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

file(GLOB additions CONFIGURE_DEPENDS *.cmake)
foreach(addition IN LISTS additions)
  include("${addition}")
endforeach()
