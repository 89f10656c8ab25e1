from upslope.cli.main import app

app(prog_name="upslope")
