from mlsel_plugin.cli import main

main(prog_name="mlsel")
