"""TAO's DSSD."""

from labelmill.trainers.tao_ssd import ssd_family

TRAINER = ssd_family("tao-dssd", "dssd_config")
