interlock_test(explore USES explore NEEDS interlock_command)
