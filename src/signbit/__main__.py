"""`python -m signbit`, which is also how `torchrun -m signbit` starts each process."""

from signbit.cli import main

if __name__ == "__main__":
    main()
