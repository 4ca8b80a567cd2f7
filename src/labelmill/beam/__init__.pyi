from .graph import Dataset as Dataset
from .runners import Pipeline as Pipeline
from .transforms import MapSamples as MapSamples
from .transforms import ReadCoco as ReadCoco
from .transforms import ReadDataset as ReadDataset
from .transforms import ReadKitti as ReadKitti
from .transforms import ReadVoc as ReadVoc
from .transforms import WriteDataset as WriteDataset
