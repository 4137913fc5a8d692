-- Dagster and MLflow both have a table called runs, so each gets a database.
create database dagster;
create database mlflow;
