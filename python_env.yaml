# Only what mlsel needs: MLflow caches this environment, so an installed mlsel would go stale.
# The entry point runs the code in this folder instead.
python: "3.11"
build_dependencies: [pip]
dependencies:
  - cachetools>=5
  - click>=8.2
  - cloudpickle>=3
  - filelock>=3.13
  - jinja2>=3.1
  - joblib>=1.4
  - matplotlib>=3.8
  - mlflow>=3.2,<4
  - numpy>=2
  - openpyxl>=3.1
  - optuna>=4.2,<6
  - pandas>=2.2
  - platformdirs>=4
  - psutil>=5.9
  - pyarrow>=17
  - pydantic>=2.10
  - requests>=2.31
  - rich>=13
  - ruamel.yaml>=0.18
  - scikit-learn>=1.7,<2
  - scipy>=1.13
  - sqlalchemy>=2
  - tenacity>=8.5
  - threadpoolctl>=3.5
