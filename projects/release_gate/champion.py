"""The model that the team has today. It is trained, logged and given its alias without mlsel."""

import mlflow
import pandas as pd
from sklearn.linear_model import LinearRegression

sales = pd.read_csv("sales-2008.csv")
X, y = sales[["area", "quality"]], sales["price"]
with mlflow.start_run():
    logged = mlflow.sklearn.log_model(
        LinearRegression().fit(X, y),
        name="linear",
        input_example=X.head(3),
        pip_requirements=["scikit-learn"],
        registered_model_name="homes",
    )
mlflow.MlflowClient().set_registered_model_alias("homes", "champion", logged.registered_model_version)
