# Not an internal target: it links nothing of the library's, and ASan cannot work within its limit on memory.
add_executable(fp8train_arrow json_row.cpp main.cpp)
target_include_directories(fp8train_arrow PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/src)
target_include_directories(fp8train_arrow SYSTEM PRIVATE ${FP8TRAIN_ARROW_HEADERS})
target_compile_options(fp8train_arrow PRIVATE -O2 ${FP8TRAIN_WARNINGS} $<$<BOOL:${FP8TRAIN_WERROR}>:-Werror>)
target_link_libraries(fp8train_arrow PRIVATE ${FP8TRAIN_PARQUET_LIBRARY} ${FP8TRAIN_ARROW_LIBRARY})
# conda-forge's Arrow needs a newer libstdc++ than the compiler's, which the linker does not see. It lies beside Arrow,
# where an RPATH finds it whatever LD_LIBRARY_PATH says.
target_link_options(fp8train_arrow PRIVATE LINKER:--allow-shlib-undefined LINKER:--disable-new-dtags)
set_target_properties(fp8train_arrow PROPERTIES OUTPUT_NAME fp8train-arrow INSTALL_RPATH_USE_LINK_PATH ON)
add_dependencies(fp8train fp8train_arrow)
