<project xmlns="http://maven.apache.org/POM/4.0.0">
  <!-- Beam's Flink runner, which holds the job server. Its version must be the Python SDK's,
       which constraints/flink.in pins. -->
  <modelVersion>4.0.0</modelVersion>
  <groupId>labelmill</groupId>
  <artifactId>flink-job-server</artifactId>
  <version>1</version>
  <packaging>pom</packaging>
  <dependencies>
    <dependency>
      <groupId>org.apache.beam</groupId>
      <artifactId>beam-runners-flink-1.20</artifactId>
      <version>2.77.0</version>
    </dependency>
  </dependencies>
</project>
