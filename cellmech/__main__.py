from cellmech.cli import main

raise SystemExit(main())
