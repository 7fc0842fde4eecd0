interlock_test(transport USES transport LINKS rapidcheck)
