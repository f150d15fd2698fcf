target_link_libraries(${target} PRIVATE tkc_targets)
# The oracle's loops visit every register of every thread.
target_compile_options(${target} PRIVATE -O1)
