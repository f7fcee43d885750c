# fp8train_cuda_architectures(RESULT KNOWN [CARD]...) chooses CMAKE_CUDA_ARCHITECTURES. KNOWN is what
# `nvcc --list-gpu-code` prints, and each CARD is a compute capability such as 8.9. A card gets its own machine code,
# or, if it is newer than nvcc, the newest PTX that its driver can compile. A card below sm_80 gets nothing.
function(fp8train_cuda_architectures result known)
  string(REGEX MATCHALL "[0-9]+" known "${known}")
  list(SORT known COMPARE NATURAL)
  string(REPLACE "." "" cards "${ARGN}")
  set(architectures "")
  foreach(card IN LISTS cards)
    if(card LESS 80)
      continue()
    elseif(card IN_LIST known)
      string(REGEX REPLACE "^90$" "90a" target ${card}) # Attention uses wgmma.
      list(APPEND architectures ${target}-real)
    else()
      foreach(candidate IN LISTS known)
        if(candidate LESS card)
          set(newest ${candidate})
        endif()
      endforeach()
      list(APPEND architectures ${newest}-virtual)
    endif()
  endforeach()
  list(REMOVE_DUPLICATES architectures)
  set(${result} "${architectures}" PARENT_SCOPE)
endfunction()

# fp8train_all_cuda_architectures(RESULT KNOWN): machine code for each supported GPU that nvcc knows, and PTX of the
# newest for the GPUs that come after it.
function(fp8train_all_cuda_architectures result known)
  foreach(card 80 89 90 100 120)
    if(known MATCHES "sm_${card}\n")
      list(APPEND cards ${card})
    endif()
  endforeach()
  fp8train_cuda_architectures(architectures "${known}" ${cards})
  list(GET cards -1 newest)
  set(${result} ${architectures} ${newest}-virtual PARENT_SCOPE)
endfunction()
