"""Runs under tests/servers/spark: takes a pickled dict of SQL scripts, and puts their last results there."""

import os
import pickle
import sys
from pathlib import Path

from pyspark.sql import SparkSession

spark = (
    SparkSession.builder.master("local[1]")
    .config("spark.ui.enabled", "false")
    .config("spark.driver.host", "127.0.0.1")
    .config("spark.driver.extraClassPath", os.environ["DELTA_JARS"] + "/*")
    .config("spark.sql.extensions", "io.delta.sql.DeltaSparkSessionExtension")
    .config("spark.sql.catalog.spark_catalog", "org.apache.spark.sql.delta.catalog.DeltaCatalog")
    .config("spark.sql.session.timeZone", "Asia/Tokyo")
    .config("spark.sql.shuffle.partitions", "1")
    .config("spark.databricks.delta.snapshotPartitions", "1")
    .getOrCreate()
)


def run(script):
    try:
        for statement in script.split(";\n"):
            rows = spark.sql(statement).collect()
        return [row.asDict(recursive=True) for row in rows]
    except Exception as error:
        return str(error)[:2000]


path = Path(sys.argv[1])
path.write_bytes(
    pickle.dumps({name: run(script) for name, script in pickle.loads(path.read_bytes()).items()})
)
