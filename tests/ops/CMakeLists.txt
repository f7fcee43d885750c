fp8train_add_tests(ops delta_rule_test.cpp fp8_casts_test.cpp gradient_test.cpp math_test.cpp tape_test.cpp)
fp8train_add_rank_tests(loss_terms RANKS 1 3 SOURCES loss_terms_test.cpp)
