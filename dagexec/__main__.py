from dagexec.cli import main

main()
