from tepid.cli import main

main()
