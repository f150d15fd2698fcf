# Writes OUTPUT, a C++ file that defines the functions of Embedded.h from the tree at ROOT.
function(embed function folder)
  list(TRANSFORM ARGN PREPEND ${folder}/)
  file(GLOB_RECURSE paths RELATIVE ${folder} ${ARGN})
  list(SORT paths)
  set(rows "")
  foreach(path IN LISTS paths)
    file(READ ${folder}/${path} text)
    string(APPEND rows "      {\"${path}\"sv, R\"tkc_embedded(${text})tkc_embedded\"sv},\n")
  endforeach()
  string(APPEND code "\nllvm::ArrayRef<EmbeddedFile> ${function}() {\n"
         "  static constexpr std::initializer_list<EmbeddedFile> files = {\n${rows}  };\n"
         "  return {files.begin(), files.end()};\n}\n")
  set(code "${code}" PARENT_SCOPE)
endfunction()

set(code "#include \"toolchain/Embedded.h\"\n\nusing namespace std::string_view_literals;\n\n")
string(APPEND code "namespace tkc::toolchain {\n")
embed(standardLibrary ${ROOT}/stdlib *.tk)
embed(runtimeHeaders ${ROOT}/runtime/include *.h *.cuh)
file(WRITE ${OUTPUT} "${code}\n} // namespace tkc::toolchain\n")
