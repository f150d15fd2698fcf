# One libFuzzer program for each parser. run_fuzzers.py builds and runs them.
function(tkc_fuzzer name source)
  add_executable(fuzz_${name} ${source})
  target_link_libraries(fuzz_${name} PRIVATE ${ARGN})
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  target_compile_definitions(fuzz_${name} PRIVATE TKC_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
endfunction()

tkc_fuzzer(program Program.cpp tkc_check)
tkc_fuzzer(ir IrText.cpp tkc_ir)
tkc_fuzzer(ptx Ptx.cpp tkc_sim)
tkc_fuzzer(tensor TensorFile.cpp tkc_support)
# Linking tkc_tune would have the whole compiler built with the sanitizers.
set(tuning_sources tune/TuningFile.cpp tune/HintSettings.cpp)
list(TRANSFORM tuning_sources PREPEND ${PROJECT_SOURCE_DIR}/compiler/)
tkc_fuzzer(tuning "TuningFile.cpp;${tuning_sources}" tkc_ir)
