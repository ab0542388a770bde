nanobind_add_module(_ternary NOMINSIZE NOSTRIP module.cpp)

# The same instruction sets as the attention kernels, with their flags.
foreach(name PORTABLE AVX2 AVX512 NEON)
  if(TARGET kernels_${name})
    add_library(ternary_${name} OBJECT kernels.cpp)
    target_compile_definitions(ternary_${name} PRIVATE BYHEART_${name})
    target_compile_options(ternary_${name} PRIVATE $<TARGET_PROPERTY:kernels_${name},COMPILE_OPTIONS>)
    target_link_libraries(_ternary PRIVATE ternary_${name})
  endif()
endforeach()

install(TARGETS _ternary LIBRARY DESTINATION byheart)
