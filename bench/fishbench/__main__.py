from fishbench.cli.main import main

raise SystemExit(main())
