from star_dist.cli import main

main()
