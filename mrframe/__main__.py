from mrframe.cli import main

main()
