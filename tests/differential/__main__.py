from tests.differential.campaign import main

main()
