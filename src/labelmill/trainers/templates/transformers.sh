python {{ path("spec/train_detector.py") | shell }}{{ " --num_queries %d" % object_limit if raises_limit else "" }}
