# Finds Apache Arrow for apps/arrow, and sets FP8TRAIN_HAS_ARROW. It looks for three files and not for Arrow's CMake
# package, which would find its own zlib, OpenSSL and curl for the entire build.
set(FP8TRAIN_ARROW_ROOT "" CACHE PATH "A prefix that holds Apache Arrow, from which nothing else is taken")
set(FP8TRAIN_HAS_ARROW OFF)
if(NOT FP8TRAIN_WITH_ARROW OR FP8TRAIN_PORTABLE)
  return()
endif()

find_path(FP8TRAIN_ARROW_HEADERS parquet/arrow/reader.h HINTS ${FP8TRAIN_ARROW_ROOT} PATH_SUFFIXES include NO_CACHE)
find_library(FP8TRAIN_ARROW_LIBRARY arrow HINTS ${FP8TRAIN_ARROW_ROOT} PATH_SUFFIXES lib NO_CACHE)
find_library(FP8TRAIN_PARQUET_LIBRARY parquet HINTS ${FP8TRAIN_ARROW_ROOT} PATH_SUFFIXES lib NO_CACHE)
if(FP8TRAIN_ARROW_HEADERS AND FP8TRAIN_ARROW_LIBRARY AND FP8TRAIN_PARQUET_LIBRARY)
  file(STRINGS ${FP8TRAIN_ARROW_HEADERS}/arrow/util/config.h arrow_major REGEX "define ARROW_VERSION_MAJOR")
  string(REGEX MATCH "[0-9]+" arrow_major "${arrow_major}")
  if(arrow_major GREATER_EQUAL 21)
    set(FP8TRAIN_HAS_ARROW ON)
  endif()
endif()
if(NOT FP8TRAIN_HAS_ARROW)
  message(NOTICE "Apache Arrow 21 or later is not found, so this build cannot read Parquet and Arrow files. "
    "third_party/README.md says how to add it.")
endif()
