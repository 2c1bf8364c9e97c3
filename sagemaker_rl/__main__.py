from sagemaker_rl.cli.main import main

main()
