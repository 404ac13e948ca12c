"""Where the `posenc` command starts. It imports nothing until it can answer a Ctrl-C."""


def main() -> None:
    try:
        from posenc.cli import app

        app.main()
    except KeyboardInterrupt:
        raise SystemExit(130) from None


if __name__ == "__main__":
    main()
