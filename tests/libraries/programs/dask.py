import pathlib
import threading
import time

from distributed import Client


def name_the_main_thread():
    threading.main_thread().name = "dask-worker"


if __name__ == "__main__":
    client = Client(n_workers=1, host="127.0.0.1", dashboard_address="127.0.0.1:0")
    client.run(name_the_main_thread)
    pathlib.Path("ready").touch()
    time.sleep(1000)
