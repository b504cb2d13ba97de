from eyestream.cli import main

main()
