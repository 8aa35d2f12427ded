from p2pgrid.cli.options import NodeDir


def run(node_dir: NodeDir) -> None:
    """Run a node's daemon, until SIGTERM or Ctrl-C."""
    from p2pgrid.agent import daemon

    daemon.run(node_dir)
