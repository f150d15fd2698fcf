target_compile_definitions(${target} PRIVATE TKC_TEST_CACHE="${PROJECT_BINARY_DIR}/tests/cache/tkc")
