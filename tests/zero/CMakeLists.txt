set(FP8TRAIN_TEST_LABEL zero)
fp8train_add_tests(shard shard_test.cpp)
fp8train_add_rank_tests(zero RANKS 4 SOURCES edges_test.cpp fetch_order_test.cpp nodes_test.cpp offload_test.cpp
  stages_test.cpp ../engine/checkpoint/runs.cpp)
