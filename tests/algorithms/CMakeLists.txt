interlock_test(algorithms USES algorithms prove)
