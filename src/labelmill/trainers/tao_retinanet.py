"""TAO's RetinaNet."""

from labelmill.trainers.tao_ssd import ssd_family

TRAINER = ssd_family("tao-retinanet", "retinanet_config")
