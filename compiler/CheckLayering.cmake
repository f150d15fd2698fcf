# Fails if a file under ROOT includes a header of a folder that its own folder does not use.
# TABLE is a script that sets `folders`, and `FOLDER_uses` to the folders that each uses directly.
cmake_minimum_required(VERSION 3.22)
include(${TABLE})

set(breaches "")
foreach(folder IN LISTS folders)
  # A folder comes after those that it uses, so their own lists are whole.
  set(${folder}_may_use ${folder})
  foreach(used IN LISTS ${folder}_uses)
    list(APPEND ${folder}_may_use ${${used}_may_use})
  endforeach()
  list(REMOVE_DUPLICATES ${folder}_may_use)

  file(GLOB_RECURSE paths RELATIVE ${ROOT} ${ROOT}/${folder}/*.cpp ${ROOT}/${folder}/*.h)
  foreach(path IN LISTS paths)
    file(STRINGS ${ROOT}/${path} lines REGEX "^#include [\"<][a-z.]+/")
    foreach(line IN LISTS lines)
      string(REGEX REPLACE "^#include .([a-z.]+)/.*" "\\1" used "${line}")
      if((used IN_LIST folders OR used STREQUAL "..") AND NOT used IN_LIST ${folder}_may_use)
        string(APPEND breaches "  ${path}: ${line}: `${folder}` does not use `${used}`\n")
      endif()
    endforeach()
  endforeach()
endforeach()

if(breaches)
  message(FATAL_ERROR "These break the table of folders in compiler/CMakeLists.txt:\n${breaches}")
endif()
