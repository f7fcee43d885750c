# The backend looks cuBLASLt's functions up by name, so every emulated program must hold and export the mocks.
target_sources(fp8train_emulated PRIVATE
  ${CMAKE_CURRENT_LIST_DIR}/compute.cpp ${CMAKE_CURRENT_LIST_DIR}/rules.cpp ${CMAKE_CURRENT_LIST_DIR}/mock.cpp)
foreach(function cublasLtGetVersion cublasLtCreate cublasLtDestroy cublasLtMatmul cublasLtMatmulAlgoGetHeuristic)
  target_link_options(fp8train_emulated INTERFACE LINKER:--undefined=${function},--export-dynamic-symbol=${function})
endforeach()
