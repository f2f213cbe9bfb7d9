"""Use a cluster of your own: python own_client.py IMAGE OUT.ome.zarr

dgmm uses the active client and leaves it open. dask_jobqueue.SLURMCluster works the same way.
"""

import sys

from distributed import Client

import dgmm

if __name__ == "__main__":  # Worker processes import this file.
    with Client(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ):
        result = dgmm.segment(sys.argv[1], sys.argv[2], k=3)
        print("Least certain pixel:", result.support.max(axis=0).min().compute())
