"""Prints a line for each folder: where openstacksdk's login with its files reads network quotas."""

import sys

from openstack.config import OpenStackConfig

for folder in sys.argv[1:]:
    try:
        cloud = OpenStackConfig(
            config_files=[f"{folder}/clouds.yaml"],
            secure_files=[f"{folder}/secure.yaml"],
            vendor_files=[f"{folder}/clouds-public.yaml"],
        ).get_one("a")
        neutron = cloud.get_session_endpoint("network").rstrip("/")
        print(f"{neutron}/v2.0/quotas/{cloud.get_session().get_project_id()}/details")
    except Exception as error:  # noqa: BLE001 - any of them is a verdict
        print(f"refused: {error!r}")
