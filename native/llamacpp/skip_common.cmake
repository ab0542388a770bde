# For the build of llama-cpp-python, which forces llama.cpp's `common` library on. byheart never loads it, and it is a
# large part of the compile. A plain variable hides the forced one.
set(LLAMA_BUILD_COMMON OFF)
