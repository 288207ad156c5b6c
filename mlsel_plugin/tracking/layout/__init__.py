"""How a study is laid out in MLflow's UI: runs, links, views and descriptions."""
