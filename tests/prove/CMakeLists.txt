interlock_test(prove USES prove report algorithms)
