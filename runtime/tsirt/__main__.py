from tsirt.cli import main

raise SystemExit(main())
