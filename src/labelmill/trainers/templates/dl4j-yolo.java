// Every image is {{ size[0] }}x{{ size[1] }}. `labelmill anchors` gives the priors.
int width = {{ width | multiple_of(32) }}, height = {{ height | multiple_of(32) }};
File root = new File({{ root | java }});
ObjectDetectionRecordReader reader = new ObjectDetectionRecordReader(
    height, width, 3, height / 32, width / 32, new VocLabelProvider(root.getPath()));
Set<String> names = new HashSet<>(Files.readAllLines(root.toPath().resolve("ImageSets/Main/{{ train or evaluation }}.txt")));
reader.initialize(new CollectionInputSplit(Arrays.stream(new File(root, "JPEGImages").listFiles())
    .filter(f -> names.contains(f.getName().substring(0, f.getName().length() - 4)))
    .map(File::toURI).collect(Collectors.toList())));
int numClasses = reader.getLabels().size();
